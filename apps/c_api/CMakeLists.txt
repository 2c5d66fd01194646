# libjumar_onnxruntime.so: ONNX Runtime's C interface, on Jumar's public headers. Only ONNX Runtime's header is used.
find_path(ONNXRUNTIME_INCLUDE_DIR onnxruntime_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)

set(entries ${CMAKE_CURRENT_BINARY_DIR}/generated/entries.inc)
add_custom_command(OUTPUT ${entries}
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/list_entries.py ${ONNXRUNTIME_INCLUDE_DIR} ${entries}
  DEPENDS list_entries.py ${ONNXRUNTIME_INCLUDE_DIR}/onnxruntime_c_api.h)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(jumar_onnxruntime SHARED ${sources} ${entries})
target_link_libraries(jumar_onnxruntime PRIVATE jumar_bindings)
target_include_directories(jumar_onnxruntime PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_include_directories(jumar_onnxruntime SYSTEM PRIVATE ${ONNXRUNTIME_INCLUDE_DIR})
target_link_options(jumar_onnxruntime PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
jumar_use_bundle(jumar_onnxruntime)
set_target_properties(jumar_onnxruntime PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
