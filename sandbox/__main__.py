from fumehood.cli.main import main

main()
