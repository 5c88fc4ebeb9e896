add_executable(plugin_host host.cpp)
target_link_libraries(plugin_host PRIVATE ${CMAKE_DL_LIBS})
add_library(plugin_guest MODULE guest.cpp)
target_link_libraries(plugin_guest PRIVATE cairnn::backends cairnn_plugin_api fmt::fmt)
add_library(plugin_probe MODULE probe_plugin.cpp)
target_link_libraries(plugin_probe PRIVATE cairnn_plugin_api fmt::fmt)
set_target_properties(plugin_host plugin_guest plugin_probe PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

cairnn_test(plugin_test SOURCES plugin_test.cpp)
target_compile_definitions(plugin_test PRIVATE
  CAIRNN_HOST="$<TARGET_FILE:plugin_host>"
  CAIRNN_GUEST="$<TARGET_FILE:plugin_guest>"
  CAIRNN_PROBE="$<TARGET_FILE:plugin_probe>")
add_dependencies(plugin_test plugin_host plugin_guest plugin_probe)
