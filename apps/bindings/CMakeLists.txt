# What the Python module and the C library share. Like them, it uses only Jumar's public headers.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(jumar_bindings STATIC ${sources})
target_link_libraries(jumar_bindings PUBLIC Jumar::jumar)
target_include_directories(jumar_bindings PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_compile_definitions(jumar_bindings PUBLIC JUMAR_VERSION="${Jumar_VERSION}")
set_target_properties(jumar_bindings PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
