#include "tests/hal/ascend/standin/operators.hpp"

using namespace standin;

namespace {

template <class T>
void* create(const char* name, const std::function<void(T&)>& fill) {
  void* handle = nullptr;
  api(name, [&] {
    const auto object = std::make_shared<T>();
    fill(*object);
    handle = keep(object);
  });
  return handle;
}

template <class T>
void destroy(const void* handle) {
  get<T>(handle);
  forget(handle);
}

}  // namespace

STANDIN_EXPORT void* aclCreateTensor(const int64_t* shape, uint64_t rank, int type, const int64_t* strides,
                                     int64_t offset, int format, const int64_t* storage, uint64_t storage_rank,
                                     void* data) {
  return create<View>(__func__, [&](View& view) {
    view.dtype = type_numbered(type);
    view.shape.assign(shape, shape + rank);
    view.strides.assign(strides, strides + rank);
    view.offset = offset;
    view.stored = jumar::element_count({storage, storage_rank});
    view.format = format;
    view.data = data;
    int64_t last = offset;
    for (uint64_t axis = 0; axis < rank; ++axis) {
      if (strides[axis] < 0 || offset < 0) violation("a negative stride or offset");
      last += (shape[axis] - 1) * strides[axis];
    }
    if (jumar::element_count(view.shape) > 0 && last >= view.stored) violation("a view reaches past its storage");
  });
}

STANDIN_EXPORT void* aclCreateScalar(void* value, int type) {
  return create<Scalar>(
      __func__, [&](Scalar& scalar) { scalar.value = jumar::Tensor::borrow(type_numbered(type), {}, value).clone(); });
}

STANDIN_EXPORT void* aclCreateIntArray(const int64_t* values, uint64_t count) {
  return create<Numbers>(__func__, [&](Numbers& numbers) { numbers.values.assign(values, values + count); });
}

STANDIN_EXPORT void* aclCreateTensorList(const void* const* tensors, uint64_t count) {
  return create<Views>(__func__, [&](Views& views) { views.members.assign(tensors, tensors + count); });
}

STANDIN_EXPORT int aclDestroyTensor(const void* handle) {
  return api(__func__, [&] { destroy<View>(handle); });
}

STANDIN_EXPORT int aclDestroyScalar(const void* handle) {
  return api(__func__, [&] { destroy<Scalar>(handle); });
}

STANDIN_EXPORT int aclDestroyIntArray(const void* handle) {
  return api(__func__, [&] { destroy<Numbers>(handle); });
}

STANDIN_EXPORT int aclDestroyTensorList(const void* handle) {
  return api(__func__, [&] {
    for (const auto list = get<Views>(handle); const void* member : list->members) destroy<View>(member);
    forget(handle);
  });
}

STANDIN_EXPORT int aclSetAclOpExecutorRepeatable(void* handle) {
  return api(__func__, [&] {
    const auto executor = get<Executor>(handle);
    expect(executor->may_repeat, 561000, "the executor cannot be repeated");
    executor->repeatable = true;
  });
}

STANDIN_EXPORT int aclSetTensorAddr(void* handle, size_t index, void* tensor, void* address) {
  return api(__func__, [&] {
    const auto executor = get<Executor>(handle);
    if (!executor->repeatable || executor->descriptors.at(index) != tensor)
      violation("an address for the wrong tensor");
    executor->tensors[index].data = address;
  });
}

STANDIN_EXPORT int aclDestroyAclOpExecutor(void* handle) {
  return api(__func__, [&] {
    const auto executor = get<Executor>(handle);
    if (executor->thread != std::this_thread::get_id()) violation("an executor moved between threads");
    expect(STANDIN_VERSION > 8 || executor->repeatable, 561000, "only a repeatable executor can be destroyed");
    forget(handle);
  });
}
