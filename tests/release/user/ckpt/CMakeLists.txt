find_package(cairnn 0.1 REQUIRED COMPONENTS ckpt)

file(GLOB sources *.cpp)
add_executable(ckpt_names ${sources})
target_link_libraries(ckpt_names PRIVATE cairnn::ckpt)

add_executable(save_state ${examples}/save_state.cpp)
target_link_libraries(save_state PRIVATE cairnn::ckpt)
