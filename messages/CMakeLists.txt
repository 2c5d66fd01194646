jumar_layer(messages)
target_link_libraries(jumar_messages PUBLIC fmt::fmt flatbuffers::flatbuffers PRIVATE ${XXHASH_LIBRARY})
target_include_directories(jumar_messages SYSTEM PUBLIC ${BOOST_PFR_INCLUDE_DIR})
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  set_source_files_properties(base/digest_avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2 SKIP_PRECOMPILE_HEADERS ON)
endif()

file(GLOB schemas CONFIGURE_DEPENDS schema/*.fbs)
set(generated ${PROJECT_BINARY_DIR}/generated/messages)
# One header holds every message. The object API gives each a struct, so that it is built with named fields.
add_custom_command(OUTPUT ${generated}/protocol_generated.h
  COMMAND flatbuffers::flatc --cpp --cpp-std c++17 --scoped-enums --reflect-names --gen-all --gen-object-api
    --object-suffix Fields -o ${generated} ${CMAKE_CURRENT_SOURCE_DIR}/schema/protocol.fbs
  DEPENDS ${schemas} COMMENT "Generating protocol_generated.h")
target_sources(jumar_messages PRIVATE ${generated}/protocol_generated.h)
target_include_directories(jumar_messages SYSTEM PUBLIC ${PROJECT_BINARY_DIR}/generated)
