add_subdirectory(src/text)
add_subdirectory(src/logs)
