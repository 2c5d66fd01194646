jumar_layer(hal)
target_link_libraries(jumar_hal PUBLIC jumar_messages Threads::Threads PRIVATE DNNL::dnnl hwy::hwy ${CMAKE_DL_LIBS})
