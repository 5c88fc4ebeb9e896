add_subdirectory(src/text)
