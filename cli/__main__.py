from hushtrace.cli import main

main()
