from filterd.cli.main import run

run()
