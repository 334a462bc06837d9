"""Decides, by a mixed-integer program, whether trees give a wrong answer anywhere in a ball."""
