jumar_layer(hal)
target_link_libraries(jumar_hal PRIVATE re2::re2 ${UTF8PROC_LIBRARY} ${LEPTONICA_LIBRARY})
target_link_libraries(jumar_hal PUBLIC jumar_messages Threads::Threads
  PRIVATE DNNL::dnnl hwy::hwy nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

# The device profiles are built in, as {name, text} pairs.
file(GLOB profiles CONFIGURE_DEPENDS profiles/*.json)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${profiles})
foreach(profile ${profiles})
  cmake_path(GET profile STEM stem)
  file(READ ${profile} text)
  string(APPEND entries "{\"${stem}\", R\"json(${text})json\"},\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/hal/profiles.inc CONTENT "${entries}" @ONLY)
