"""An attack, a defence and a task for bench. Each module is an entry point."""
