from oodgate.cli import main

main(prog_name="oodgate")
