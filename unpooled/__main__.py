from unpooled.analyst.commands.main import main

main()
