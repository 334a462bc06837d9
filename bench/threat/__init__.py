"""What an attacker may do, and what counts as an evasion: balls and criteria."""
