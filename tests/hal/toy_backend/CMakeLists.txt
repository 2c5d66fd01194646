# The test drives a whole session, so it links more than the other tests of hal do.
jumar_test(test_toy_backend toy_backend.cpp toy_backend_test.cpp)
