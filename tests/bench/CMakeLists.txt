add_executable(many_stacks many_stacks.cpp)
cuda_client(many_stacks sim_cuda)
