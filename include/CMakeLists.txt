install(DIRECTORY rankscope DESTINATION include)
