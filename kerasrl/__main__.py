from kerasrl.cli.main import main

main()
