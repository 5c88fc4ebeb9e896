# The CUDA and MPI back ends are plug-ins, loaded on demand, so that one program starts on machines
# with and without their libraries.

# backends/src/plugin.h, for both sides.
add_library(cairnn_plugin_api INTERFACE)
target_include_directories(cairnn_plugin_api INTERFACE ${PROJECT_SOURCE_DIR}/backends/src)
target_compile_definitions(cairnn_plugin_api INTERFACE CAIRNN_PLUGIN_VERSION="${PROJECT_VERSION}")
target_link_libraries(cairnn_plugin_api INTERFACE cairnn::core)

# Builds whichever plug-ins this machine can.
add_custom_target(cairnn_plugins)

# cairnn_plugin(<name> <source>...) makes lib/libcairnn_<name>.so, as target cairnn_<name>.
function(cairnn_plugin name)
  add_library(cairnn_${name} MODULE ${ARGN})
  target_link_libraries(cairnn_${name} PRIVATE cairnn_plugin_api)
  add_dependencies(cairnn_plugins cairnn_${name})
endfunction()
