from pykernels.cli.main import main

main()
