# Jumar::jumar is the library. Jumar::actors adds the bundled CAF and FlatBuffers, for hosts that use jumar/actors.hpp.
include(${CMAKE_CURRENT_LIST_DIR}/JumarTargets.cmake)

get_filename_component(JUMAR_PREFIX ${CMAKE_CURRENT_LIST_DIR}/../../.. ABSOLUTE)
file(GLOB JUMAR_CAF_LIBRARY ${JUMAR_PREFIX}/lib/jumar/libcaf_core.so.*)
if(JUMAR_CAF_LIBRARY AND NOT TARGET Jumar::actors)
  add_library(Jumar::actors INTERFACE IMPORTED)
  target_include_directories(Jumar::actors INTERFACE ${JUMAR_PREFIX}/include/jumar-actors)
  target_link_libraries(Jumar::actors INTERFACE Jumar::jumar ${JUMAR_CAF_LIBRARY})
endif()
