jumar_layer(hal)
target_link_libraries(jumar_hal PUBLIC jumar_messages Threads::Threads PRIVATE DNNL::dnnl hwy::hwy ${CMAKE_DL_LIBS})
target_link_libraries(jumar_hal PRIVATE re2::re2 ${UTF8PROC_LIBRARY} ${LEPTONICA_LIBRARY})
