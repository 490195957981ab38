from hubpub.cli.program import run

run()
