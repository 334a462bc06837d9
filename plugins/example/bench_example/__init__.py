"""An attack, a defence, a norm and a task for bench. Each module is an entry point."""
