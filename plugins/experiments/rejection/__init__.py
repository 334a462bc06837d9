"""The leaderboard of defences that reject."""
