
add_executable(save_state save_state.cpp)
target_link_libraries(save_state PRIVATE cairnn::ckpt)
