from hubpub.cli.app import main

main()
