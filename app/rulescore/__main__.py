from rulescore.cli.main import main

main()
