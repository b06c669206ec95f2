from steptape.cli.main import main

main()
