add_library(test_plugin MODULE ../../apps/host/plugin.cpp)
target_link_libraries(test_plugin PRIVATE jumar)

# A plugin resolves its symbols in libjumar, so this program uses that too.
file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(test_actors_onnx ${sources})
target_link_libraries(test_actors_onnx PRIVATE jumar Catch2::Catch2WithMain)
target_compile_options(test_actors_onnx PRIVATE -O0)
target_compile_definitions(test_actors_onnx PRIVATE JUMAR_TEST_PLUGIN="$<TARGET_FILE:test_plugin>")
add_dependencies(test_actors_onnx test_plugin)
add_test(NAME test_actors_onnx COMMAND test_actors_onnx)
