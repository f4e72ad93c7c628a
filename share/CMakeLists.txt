rankscope_add_folders(examples python man)

install(DIRECTORY docs examples DESTINATION share/rankscope)
