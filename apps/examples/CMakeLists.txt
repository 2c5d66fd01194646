# Part of Jumar's own build, and also a project of its own: cmake -S apps/examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET Jumar::jumar)
  project(JumarExamples LANGUAGES CXX)
  find_package(Jumar 0.1 REQUIRED)
endif()

foreach(name async_requests build_graph extend)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE Jumar::jumar)
endforeach()

add_executable(example_caf_host caf_host.cpp)
target_link_libraries(example_caf_host PRIVATE Jumar::actors)
