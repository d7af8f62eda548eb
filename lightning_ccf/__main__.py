from lightning_ccf.cli.main import main

main()
