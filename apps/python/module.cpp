#include <algorithm>
#include <unordered_map>

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>
#include <jumar/session.hpp>

#include "gil.hpp"
#include "values.hpp"

namespace jumar::python {
namespace {

using namespace nb::literals;
using Timeout = std::optional<double>;  // seconds
using Names = std::vector<std::string>;
using WithoutGil = nb::call_guard<GilReleased>;

/// One call's inputs on their way in, and its outputs on their way out.
struct Exchange {
  Inputs inputs;
  Loans loans;
  std::vector<size_t> wanted;  // empty for every output

  nb::list results(const Outputs& outputs) const {
    nb::list list;
    const size_t count = wanted.empty() ? outputs.size() : wanted.size();
    for (size_t i = 0; i < count; ++i) list.append(loans.to_python(outputs[wanted.empty() ? i : wanted[i]]));
    return list;
  }
};

/// A submitted request. It outlives neither the request nor the arrays that the request reads.
class Pending {
 public:
  Pending(Request request, Exchange exchange) : request_(std::move(request)), exchange_(std::move(exchange)) {}
  Pending(const Pending&) = delete;
  ~Pending() {
    const GilReleased released;
    cancel();
    wait();
  }

  void cancel() const { request_.cancel(); }
  void wait() const { request_.wait(); }
  nb::list results() const { return exchange_.results(request_.get()); }

 private:
  Request request_;
  Exchange exchange_;
};

Session make_session(const std::string& options_text) {
  SessionOptions options;
  read_options(options_text, options);
  return Session(std::move(options));
}

LoadOptions with_plugins(const Names& plugins) {
  LoadOptions options;
  for (const std::string& plugin : plugins)
    std::ranges::move(load_plugin(plugin), std::back_inserter(options.operators));
  return options;
}

/// More than a lifetime is no limit, and would overflow the clock.
RunOptions limited_to(Timeout seconds) {
  if (!seconds || !(*seconds < 1e9)) return {};
  return {.timeout = std::chrono::nanoseconds(static_cast<int64_t>(std::max(*seconds, 0.0) * 1e9))};
}

/// A session that holds one graph.
class Runner {
 public:
  /// `source` is a path, or a model's bytes.
  template <class Source>
  Runner(const Source& source, const Names& plugins, const std::string& options)
      : session_(std::make_unique<Session>(make_session(options))),
        model_(load(source, with_plugins(plugins))),
        graph_(session_->add("model", model_)),
        outputs_(graph_.outputs()) {
    for (const ValueInfo& info : model_.inputs()) inputs_[info.name] = info;
  }

  ~Runner() {
    if (forked()) std::ignore = session_.release();  // ending it would wait for threads that only the parent has
  }

  const Model& model() const { return model_; }
  const GraphHandle& graph() const { return graph_; }
  void close() {
    if (!forked()) session_->finalize();
  }

  nb::list run(nb::handle names, const nb::dict& feeds, Timeout timeout) const {
    Exchange exchange = prepare(names, feeds);
    Outputs outputs;
    try {
      GilReleased gil;
      RunOptions options = limited_to(timeout);
      options.interrupted = [&gil] { return gil.interrupted(); };
      outputs = graph_.run(std::move(exchange.inputs), std::move(options));
    } catch (const Error&) {
      if (!PyErr_Occurred()) throw;
    }
    if (PyErr_Occurred()) throw nb::python_error();
    return exchange.results(outputs);
  }

  std::unique_ptr<Pending> submit(nb::handle names, const nb::dict& feeds, Timeout timeout) const {
    Exchange exchange = prepare(names, feeds);
    Request request = graph_.submit(std::move(exchange.inputs), limited_to(timeout));
    return std::make_unique<Pending>(std::move(request), std::move(exchange));
  }

  std::string explain(const nb::dict& feeds) const {
    Exchange exchange = prepare(nb::none(), feeds);
    const GilReleased released;
    return graph_.explain(std::move(exchange.inputs));
  }

  void set_variable(const std::string& name, nb::handle object) const {
    refuse_if_forked();
    const std::vector<VariableBinding> variables = graph_.options().variables;
    const auto binding = std::ranges::find(variables, name, &VariableBinding::name);
    if (binding == variables.end()) throw Error(ErrorCode::NotFound, "the option `variables` names no '" + name + "'");
    Loans loans;
    const Value value = loans.borrow(object, declaration_of(binding->input));
    const GilReleased released;
    session_->set_variable(name, value);
  }

  nb::object variable(const std::string& name) const {
    refuse_if_forked();
    const Value value = [&] {
      const GilReleased released;
      return session_->variable(name);
    }();
    return Loans().to_python(value);
  }

 private:
  Model load(const std::string& path, const LoadOptions& options) const { return session_->load(path, options); }
  static Model load(std::span<const std::byte> bytes, const LoadOptions& options) {
    return Model::from_bytes(bytes, options);
  }

  bool forked() const { return getpid() != process_; }

  void refuse_if_forked() const {
    if (forked()) throw Error(ErrorCode::Unavailable, "a session does not survive a fork; make one in each process");
  }

  /// An unknown name is left for the library, which lists the right ones.
  const ValueInfo& declaration_of(const std::string& input) const {
    static const ValueInfo unknown;
    const auto declared = inputs_.find(input);
    return declared == inputs_.end() ? unknown : declared->second;
  }

  size_t output_index(const std::string& name) const {
    const auto found = std::ranges::find(outputs_, name);
    if (found != outputs_.end()) return found - outputs_.begin();
    throw Error(ErrorCode::InvalidArgument,
                "the model has no output '" + name + "'; it has " + nb::repr(nb::cast(outputs_)).c_str());
  }

  Exchange prepare(nb::handle names, const nb::dict& feeds) const {
    refuse_if_forked();
    if (nb::isinstance<nb::str>(names)) throw nb::type_error("output_names must be a list of names, or None");
    Exchange exchange;
    if (!names.is_none()) {
      for (const nb::handle name : names) exchange.wanted.push_back(output_index(nb::str(name).c_str()));
    }
    for (const auto [key, object] : feeds) {
      std::string name = nb::str(key).c_str();
      Value value = exchange.loans.borrow(object, declaration_of(name));
      exchange.inputs.add(std::move(name), std::move(value));
    }
    return exchange;
  }

  pid_t process_ = getpid();
  std::unique_ptr<Session> session_;
  Model model_;
  GraphHandle graph_;
  std::vector<std::string> outputs_;
  std::unordered_map<std::string, ValueInfo> inputs_;
};

void translate_error(const std::exception_ptr& thrown, void*) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("jumar._errors").attr("Error");
    const nb::object message = nb::bytes(error.what()).attr("decode")("utf-8", "backslashreplace");
    PyErr_SetObject(type.ptr(), type(message, name_of(error.code())).ptr());
  }
}

void define_model(nb::module_& module) {
  nb::class_<Dimension>(module, "Dimension").def_ro("size", &Dimension::size).def_ro("symbol", &Dimension::symbol);
  nb::enum_<ValueKind>(module, "ValueKind")
      .value("TENSOR", ValueKind::Tensor)
      .value("SEQUENCE", ValueKind::Sequence)
      .value("OPTIONAL", ValueKind::Optional)
      .value("MAP", ValueKind::Map);
  nb::class_<ValueInfo>(module, "ValueInfo")
      .def_ro("name", &ValueInfo::name)
      .def_prop_ro("dtype", [](const ValueInfo& info) { return name_of(info.dtype); })
      .def_ro("shape", &ValueInfo::shape)
      .def_ro("kind", &ValueInfo::kind)
      .def_ro("has_default", &ValueInfo::has_default);
  nb::class_<ModelMetadata>(module, "ModelMetadata")
      .def_ro("graph_name", &ModelMetadata::graph_name)
      .def_ro("producer_name", &ModelMetadata::producer_name)
      .def_ro("domain", &ModelMetadata::domain)
      .def_ro("description", &ModelMetadata::description)
      .def_ro("version", &ModelMetadata::model_version)
      .def_ro("custom_metadata_map", &ModelMetadata::properties);
  nb::class_<Model>(module, "Model")
      .def_prop_ro("inputs", &Model::inputs)
      .def_prop_ro("outputs", &Model::outputs)
      .def_prop_ro("metadata", &Model::metadata);
}

void define_runner(nb::module_& module) {
  nb::class_<Pending>(module, "Pending")
      .def("cancel", &Pending::cancel)
      .def("wait", &Pending::wait, WithoutGil())
      .def("results", &Pending::results);
  nb::class_<Runner>(module, "Runner")
      .def(
          "__init__",
          [](Runner* place, const nb::bytes& bytes, const Names& plugins, const std::string& options) {
            const auto content = std::as_bytes(std::span(bytes.c_str(), bytes.size()));
            const GilReleased released;
            new (place) Runner(content, plugins, options);
          },
          "model"_a, "plugins"_a, "options"_a)
      .def(nb::init<const std::string&, const Names&, const std::string&>(), "model"_a, "plugins"_a, "options"_a,
           WithoutGil())
      .def_prop_ro("model", &Runner::model)
      .def_prop_ro("inputs", [](const Runner& runner) { return runner.graph().inputs(); })
      .def_prop_ro("outputs", [](const Runner& runner) { return runner.graph().outputs(); })
      .def("run", &Runner::run, "names"_a.none(), "feeds"_a, "timeout"_a.none())
      .def("submit", &Runner::submit, "names"_a.none(), "feeds"_a, "timeout"_a.none(), nb::keep_alive<0, 1>())
      .def("explain", &Runner::explain, "feeds"_a)
      .def("set_variable", &Runner::set_variable, "name"_a, "value"_a.none())
      .def("variable", &Runner::variable, "name"_a)
      .def("close", &Runner::close, WithoutGil());
}

}  // namespace
}  // namespace jumar::python

NB_MODULE(_core, module) {
  nanobind::set_leak_warnings(false);  // daemon threads may hold sessions at exit
  nanobind::register_exception_translator(jumar::python::translate_error);
  module.attr("__version__") = JUMAR_VERSION;
  jumar::python::define_model(module);
  jumar::python::define_runner(module);
}
