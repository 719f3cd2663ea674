from itrplatform.cli import main

main()
