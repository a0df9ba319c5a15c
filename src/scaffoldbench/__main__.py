"""`python -m scaffoldbench`."""

from scaffoldbench.cli import main

main()
