from jagtree.cli import main

main()
