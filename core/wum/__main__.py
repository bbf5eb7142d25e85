from wum.cli.main import main

main()
