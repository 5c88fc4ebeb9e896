set_property(DIRECTORY PROPERTY CAIRNN_INTERNAL OFF)

foreach(name IN ITEMS classify forecast spell streams)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE cairnn::nn cairnn::backends)
endforeach()

add_executable(character_model character_model.cpp)
target_link_libraries(character_model PRIVATE cairnn::lm)

add_executable(save_state save_state.cpp)
target_link_libraries(save_state PRIVATE cairnn::ckpt)

add_executable(residual residual.cpp)
target_link_libraries(residual PRIVATE cairnn::nn cairnn::backends)
if(CAIRNN_CUDA_ENABLED)
  target_sources(residual PRIVATE softsign.cu)
  target_compile_definitions(residual PRIVATE WITH_SOFTSIGN_CU)
  target_link_libraries(residual PRIVATE cairnn::cuda_launch CUDA::cudart)
endif()
