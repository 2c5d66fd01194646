# What the Python module and the C library share. Like them, it uses only Jumar's public headers.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(JUMAR_BUNDLE OR SKBUILD)
  # Both are loaded into processes that may hold a libstdc++ older than the compiler's, so they bring what that lacks.
  list(APPEND sources ../../cmake/bundle/cxx_bridge.cpp)
endif()
add_library(jumar_bindings STATIC ${sources})
target_link_libraries(jumar_bindings PUBLIC Jumar::jumar)
target_include_directories(jumar_bindings PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
target_compile_definitions(jumar_bindings PUBLIC JUMAR_VERSION="${Jumar_VERSION}")
set_target_properties(jumar_bindings PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden)
