from lmsnet.cli import main

main()
