jumar_test(test_actors_caf_sockets sockets_test.cpp)
target_link_libraries(test_actors_caf_sockets PRIVATE CAF::core CAF::io CAF::openssl OpenSSL::SSL)
