from scaffoldbench.cli import main

main()
