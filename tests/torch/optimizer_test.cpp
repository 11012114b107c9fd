#include <ATen/CPUGeneratorImpl.h>

#include <ranges>

#include "support/log.hpp"
#include "torch/support.hpp"

namespace test {
namespace {

namespace optim = torch::optim;

const std::vector<std::string> optimizer_names{"SGD",     "Adam",    "AdamW",
                                               "Adagrad", "RMSprop", "LBFGS"};

/// With `tuned`, every option differs from its default.
std::unique_ptr<optim::Optimizer> make_optimizer(const std::string& name,
                                                 const std::vector<torch::Tensor>& parameters,
                                                 bool tuned) {
  const auto make = [&]<class Optimizer>(std::type_identity<Optimizer>, const auto& plain,
                                         const auto& options) {
    return std::make_unique<Optimizer>(parameters, tuned ? options : plain);
  };
  const auto adam = [](auto options) {
    return options.betas({0.8, 0.9}).eps(1e-6).weight_decay(0.1).amsgrad(true);
  };
  if (name == "SGD") {
    return make(std::type_identity<optim::SGD>{}, optim::SGDOptions(1),
                optim::SGDOptions(0.1).momentum(0.9).weight_decay(0.01).nesterov(true));
  }
  if (name == "Adam")
    return make(std::type_identity<optim::Adam>{}, optim::AdamOptions(),
                adam(optim::AdamOptions(0.02)));
  if (name == "AdamW")
    return make(std::type_identity<optim::AdamW>{}, optim::AdamWOptions(),
                adam(optim::AdamWOptions(0.02)));
  if (name == "Adagrad") {
    return make(std::type_identity<optim::Adagrad>{}, optim::AdagradOptions(),
                optim::AdagradOptions(0.1)
                    .lr_decay(0.1)
                    .weight_decay(0.01)
                    .initial_accumulator_value(0.5)
                    .eps(1e-5));
  }
  if (name == "RMSprop") {
    return make(
        std::type_identity<optim::RMSprop>{}, optim::RMSpropOptions(),
        optim::RMSpropOptions(0.02).alpha(0.9).eps(1e-5).weight_decay(0.01).momentum(0.5).centered(
            true));
  }
  return make(std::type_identity<optim::LBFGS>{}, optim::LBFGSOptions(),
              optim::LBFGSOptions(0.1)
                  .max_iter(2)
                  .max_eval(4)
                  .tolerance_grad(1e-9)
                  .tolerance_change(1e-12)
                  .history_size(3)
                  .line_search_fn("strong_wolfe"));
}

/// A scheduler with state of its own.
class Wandering : public optim::LRScheduler {
 public:
  using LRScheduler::LRScheduler;
  [[nodiscard]] sk::Json state_dict() const { return factor_; }
  void load_state_dict(const sk::Json& state) { factor_ = state; }

 private:
  std::vector<double> get_lrs() override {
    factor_ *= 0.99;
    return {get_current_lrs()[0] * (step_count_ % 2 == 0 ? factor_ : 1)};
  }
  double factor_ = 1;
};

/// All that a training run has: an optimizer, three schedulers, a scaler, dropout and a sampler.
struct Training {
  Training(const std::string& name, bool original)
      : net(original ? 1 : 2, false), optimizer(make_optimizer(name, net.parameters(), original)) {
    torch::manual_seed(original ? 10 + rank_in() : 0);
    state.add("model", net);
    state.add("optimizer", *optimizer, net);
    state.add("steps", step_lr);
    state.add("wandering", wandering);
    state.add("plateau", plateau);
    state.add("scaler", scaler);
    state.add("rng", sk::rng());
    state.add("noise", sk::rng(noise));
    state.add("sampler", sampler);
  }

  void step(int number) {
    const auto closure = [&] {
      optimizer->zero_grad();
      const auto weight =
          1 + 0.01 * (sampler.next(1, 0, 1)[0] + torch::rand({}, noise).item<double>());
      auto loss = net.loss(0.2) * weight;
      scaler.scale(loss).backward();
      for (const auto& parameter : net.parameters()) {
        MPI_Allreduce(MPI_IN_PLACE, parameter.grad().data_ptr(), parameter.numel(), MPI_FLOAT,
                      MPI_SUM, MPI_COMM_WORLD);
      }
      loss = loss.detach();
      MPI_Allreduce(MPI_IN_PLACE, loss.data_ptr(), 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      REQUIRE(scaler.unscale(*optimizer, MPI_COMM_WORLD));
      return loss;
    };
    optimizer->step(closure);
    step_lr.step();
    wandering.step();
    plateau.step(std::abs(number - 3));
  }

  void run(const fs::path& folder, int first, int last) {
    sk::Checkpointer ckpt(MPI_COMM_WORLD, folder, small_options());
    REQUIRE(ckpt.restore(state).value_or(sk::Restored{}).step == first - 1);
    for (int number = first; number <= last; ++number) {
      step(number);
      ckpt.step(state, number);
    }
    ckpt.finish(state);
    ckpt.close();
  }

  Net net;
  std::unique_ptr<optim::Optimizer> optimizer;
  optim::StepLR step_lr{*optimizer, 3, 0.7};
  Wandering wandering{*optimizer};
  sk::ReduceOnPlateau plateau{*optimizer, {.factor = 0.5, .patience = 2, .cooldown = 1}};
  sk::LossScaler scaler{{.initial_scale = 3, .growth_factor = 1.1, .growth_interval = 3}};
  at::Generator noise = at::detail::createCPUGenerator(rank_in());
  sk::Sampler sampler{7, 1};
  sk::State state;
};

// CTest runs these two one after the other, so the second half is in new processes.
TEST_CASE("the first half of each optimizer's training", "[.first-half]") {
  on_rank_0([] { fs::remove_all("halves"); });
  for (const auto& name : optimizer_names) Training(name, true).run("halves/" + name, 1, 5);
}

TEST_CASE("the second half ends bit-identical to training without a break", "[.second-half]") {
  for (const auto& name : optimizer_names) {
    CAPTURE(name);
    const TempRun unbroken;
    Training(name, true).run(unbroken, 1, 10);
    Training(name, false).run("halves/" + name, 6, 10);
    REQUIRE(sk::Run("halves/" + name).diff("2", {unbroken}).empty());
    REQUIRE(sk::Run("halves/" + name).diff("1", {unbroken}).size() > 10);
  }
}

/// Each rank trains a slab of every parameter. The optimizers work element by element, so that is
/// the same as training them whole.
struct Slabs : torch::nn::Module {
  Slabs(const std::string& name, MPI_Comm comm, int seed, bool tuned) : comm(comm) {
    torch::manual_seed(seed);
    register_parameter("matrix", my_slab(torch::randn({22, 16}), 0, comm).clone());
    register_parameter("short", my_slab(torch::randn({3, 16}), 0, comm).clone());
    optimizer = make_optimizer(name, parameters(), tuned);
    state.add("model", *this, {{"*", sk::split(0)}});
    state.add("optimizer", *optimizer, *this);
  }

  void train_steps(int steps) {
    for (int step = 0; step < steps; ++step) {
      for (const auto& parameter : parameters())
        parameter.mutable_grad() = parameter.detach() * 0.5 + 1;
      optimizer->step();
    }
  }

  MPI_Comm comm;
  std::unique_ptr<optim::Optimizer> optimizer;
  sk::State state;
};

TEST_CASE("state saved on 4 ranks and restored on 1, 3 and 5 equals an unsharded reference",
          "[.five]") {
  for (const auto& name : optimizer_names | std::views::take(5)) {
    const TempRun saved;
    const TempRun reference;
    on_ranks(4, [&](MPI_Comm comm) {
      Slabs slabs(name, comm, 1, true);
      slabs.train_steps(3);
      save_once(saved, slabs.state, 3, comm);
    });
    on_ranks(1, [&](MPI_Comm comm) {
      Slabs whole(name, comm, 1, true);
      whole.train_steps(5);
      save_once(reference, whole.state, 5, comm);
    });
    for (const int ranks : {1, 3, 5}) {
      CAPTURE(name, ranks);
      const TempRun again;
      on_ranks(ranks, [&](MPI_Comm comm) {
        Slabs slabs(name, comm, 2, false);
        if (ranks == 3) slabs.train_steps(1);
        read_into(saved, slabs.state, {}, comm);
        slabs.train_steps(2);
        save_once(again, slabs.state, 5, comm);
      });
      REQUIRE(sk::Run(again).diff("", {reference}).empty());
    }
  }
}

sk::State training_state(Net& net, optim::Optimizer& optimizer) {
  sk::State state;
  state.add("model", net);
  state.add("optimizer", optimizer, net);
  return state;
}

TEST_CASE("groups keep their options, and parameters their own step counts or none") {
  const auto two_groups = [](Net& net, double rate) {
    std::vector<optim::OptimizerParamGroup> groups{net.embed->parameters(),
                                                   net.hidden->parameters()};
    auto optimizer = std::make_unique<optim::Adam>(groups, optim::AdamOptions(rate));
    return optimizer;
  };
  Net net(1);
  const auto optimizer = two_groups(net, 0.5);
  optimizer->param_groups()[1].options().set_lr(optim::AdamOptions().lr());
  net.hidden->bias.requires_grad_(false);
  train(net, *optimizer, 2);
  net.hidden->weight.requires_grad_(false);
  train(net, *optimizer, 3);
  const TempRun run;
  save_once(run, training_state(net, *optimizer));

  Net resumed(2);
  const auto stepped = two_groups(resumed, 0.25);
  train(resumed, *stepped, 1);
  read_into(run, training_state(resumed, *stepped));
  const auto steps_of = [&](const torch::Tensor& parameter) {
    return dynamic_cast<optim::AdamParamState&>(
               *stepped->state().at(parameter.unsafeGetTensorImpl()))
        .step();
  };
  REQUIRE(steps_of(resumed.embed->weight) == 5);
  REQUIRE(steps_of(resumed.hidden->weight) == 2);
  REQUIRE(stepped->state().size() == 2);
  REQUIRE(stepped->param_groups()[0].options().get_lr() == 0.5);
  REQUIRE(stepped->param_groups()[1].options().get_lr() == optim::AdamOptions().lr());

  optim::AdamW other(resumed.parameters());
  require_shared_error(sk::ErrorKind::mismatch, {"saved from Adam", "AdamW"},
                       [&] { read_into(run, training_state(resumed, other)); });
}

TEST_CASE("a new head of another shape is skipped together with its optimizer state") {
  Net net(1, false);
  optim::Adam optimizer(net.parameters());
  train(net, optimizer, 2);
  const TempRun run;
  save_once(run, training_state(net, optimizer));

  Net tuned(2, false);
  tuned.head.set_data(torch::ones({3, 6}));
  optim::Adam fresh(tuned.parameters());
  read_into(run, training_state(tuned, fresh), {.skip = {"model/head"}});
  REQUIRE(fresh.state().size() == optimizer.state().size() - 1);
  REQUIRE(tuned.head.equal(torch::ones({3, 6})));
  REQUIRE(same_bits(tuned.hidden->weight, net.hidden->weight));
}

TEST_CASE("a stored option that LibTorch lacks is refused, and one that it replaces is logged") {
  Net net(1, false);
  optim::SGD optimizer(net.parameters(), 0.5);
  const sk::State state = training_state(net, optimizer);
  const TempRun run;
  save_once(run, state);
  auto values = sk::Run(run).info().values.at("optimizer");
  sk::State python;
  python.add("model", net);
  python.add("optimizer", [&](sk::Entries& entries) {
    for (const auto& [name, value] : values) entries.value(name, value, {});
  });
  values["groups/0"].update({{"lr", 0.25}, {"maximize", false}, {"foreach", true}});
  const TempRun harmless;
  save_once(harmless, python);
  const std::string said = log_of([&] { sk::Reader(MPI_COMM_WORLD, harmless).restore(state); });
  REQUIRE((said.find("stored lr of 0.25 is in force, and not the program's 0.5") !=
           std::string::npos) == (rank_in() == 0));
  values["groups/0"]["maximize"] = true;
  const TempRun maximizing;
  save_once(maximizing, python);
  require_shared_error(sk::ErrorKind::mismatch, {"maximize=true"},
                       [&] { read_into(maximizing, state); });
}

TEST_CASE("LBFGS over split parameters is refused") {
  const TempRun run;
  require_shared_error(sk::ErrorKind::misuse, {"LBFGS", "replicated"},
                       [&] { save_once(run, Slabs("LBFGS", MPI_COMM_WORLD, 1, true).state); });
}

TEST_CASE("a warm start of the model and scheduler brings the learning rate, and no moments") {
  const TempRun base;
  Training trained("Adam", true);
  trained.run(base, 1, 5);
  const TempRun run;
  Training fresh("Adam", false);
  sk::Checkpointer(MPI_COMM_WORLD, run, small_options())
      .restore(fresh.state, {.init_from = {base, sk::Scope::model_and_scheduler}});
  REQUIRE(fresh.optimizer->param_groups()[0].options().get_lr() ==
          trained.optimizer->param_groups()[0].options().get_lr());
  REQUIRE(fresh.optimizer->state().empty());
}

TEST_CASE("every group's rate follows chained schedulers when the optimizer is left out") {
  struct Scheduled {
    Scheduled() {
      optimizer.add_param_group({{torch::ones(1)}, std::make_unique<optim::SGDOptions>(0.1)});
      state.add("first", first);
      state.add("second", second);
    }
    std::vector<double> step() {
      first.step();
      second.step();
      const auto& groups = optimizer.param_groups();
      return {groups[0].options().get_lr(), groups[1].options().get_lr()};
    }
    optim::SGD optimizer{{torch::ones(1)}, 0.8};
    optim::StepLR first{optimizer, 2, 0.5};
    optim::StepLR second{optimizer, 3, 0.1};
    sk::State state;
  };
  Scheduled saved;
  Scheduled fresh;
  for (int step = 0; step < 5; ++step) saved.step();
  const TempRun run;
  save_once(run, saved.state);
  read_into(run, fresh.state);
  for (int step = 0; step < 4; ++step) REQUIRE(fresh.step() == saved.step());
}

TEST_CASE("an optimizer knows a detached parameter by its memory") {
  Net net(1);
  const auto weight = net.hidden->weight.detach().requires_grad_();
  weight.mutable_grad() = torch::ones_like(weight);
  optim::Adam optimizer({weight});
  optimizer.step();
  sk::State state;
  state.add("model", net);
  state.add("optimizer", optimizer, net);
  const TempRun run;
  save_once(run, state);
  REQUIRE(sk::Run(run).info().find({"optimizer", "exp_avg/hidden.weight"}) != nullptr);
}

TEST_CASE("an overflow on one rank makes all skip the step and lower the scale") {
  const auto weight = torch::ones(2).requires_grad_();
  optim::SGD optimizer({weight}, 1);
  sk::LossScaler scaler({.initial_scale = 8, .growth_interval = 1});
  weight.mutable_grad() = torch::full({2}, rank_in() == size_of() - 1 ? INFINITY : 8.0);
  REQUIRE_FALSE(scaler.unscale(optimizer, MPI_COMM_WORLD));
  weight.mutable_grad() = torch::full({2}, 8.0);
  REQUIRE(scaler.unscale(optimizer, MPI_COMM_WORLD));
  REQUIRE(weight.grad().equal(torch::full({2}, 2.0)));
  REQUIRE(scaler.current_scale() == 8);
}

TEST_CASE("ReduceOnPlateau lowers the rate when LibTorch's own does") {
  optim::SGD ours({torch::ones(1)}, 1);
  optim::SGD theirs({torch::ones(1)}, 1);
  sk::ReduceOnPlateau plateau(ours, {.factor = 0.5, .patience = 1, .cooldown = 2});
  using Theirs = optim::ReduceLROnPlateauScheduler;
  Theirs reference(theirs, Theirs::min, 0.5, 1, 1e-4, Theirs::rel, 2);
  for (const float metric : {5, 4, 4, 4, 4, 4, 4, 4, 3, 3, 3, 3}) {
    plateau.step(metric);
    reference.step(metric);
    REQUIRE(ours.param_groups()[0].options().get_lr() ==
            theirs.param_groups()[0].options().get_lr());
  }
  REQUIRE(ours.param_groups()[0].options().get_lr() < 0.3);
}

}  // namespace
}  // namespace test
