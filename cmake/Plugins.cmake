# The CUDA and MPI back ends are plug-ins, loaded on demand, so that one program starts on machines
# with and without their libraries.

# backends/src/plugin.h, for both sides.
add_library(cairnn_plugin_api INTERFACE)
target_include_directories(cairnn_plugin_api INTERFACE ${PROJECT_SOURCE_DIR}/backends/src)
# C++ objects cross the boundary, so two builds of one version match only if these headers do.
file(GLOB_RECURSE plugin_headers ${PROJECT_SOURCE_DIR}/core/include/*.h
  ${PROJECT_SOURCE_DIR}/core/internal/*.h)
list(APPEND plugin_headers ${PROJECT_SOURCE_DIR}/backends/src/plugin.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${plugin_headers})
set(plugin_interface "")
foreach(header IN LISTS plugin_headers)
  file(SHA256 ${header} header_hash)
  string(SHA256 plugin_interface "${plugin_interface}${header_hash}")
endforeach()
string(SUBSTRING ${plugin_interface} 0 8 plugin_interface)
target_compile_definitions(cairnn_plugin_api INTERFACE
  CAIRNN_PLUGIN_VERSION="${PROJECT_VERSION}+${plugin_interface}")
target_link_libraries(cairnn_plugin_api INTERFACE cairnn::core)

# Builds whichever plug-ins this machine can.
add_custom_target(cairnn_plugins)

# cairnn_plugin(<name> <source>...) makes lib/libcairnn_<name>.so, as target cairnn_<name>.
function(cairnn_plugin name)
  add_library(cairnn_${name} MODULE ${ARGN})
  target_link_libraries(cairnn_${name} PRIVATE cairnn_plugin_api)
  add_dependencies(cairnn_plugins cairnn_${name})
endfunction()
