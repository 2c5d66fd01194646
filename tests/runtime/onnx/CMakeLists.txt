file(GLOB sources CONFIGURE_DEPENDS *.cpp)
jumar_test(test_runtime_onnx ${sources})
target_link_libraries(test_runtime_onnx PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
