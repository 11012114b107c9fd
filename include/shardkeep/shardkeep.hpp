/// @file
/// The core of shardkeep, without LibTorch. Start with checkpointer.hpp and state.hpp.
#pragma once

#include <shardkeep/checkpointer.hpp>
#include <shardkeep/doctor.hpp>
#include <shardkeep/error.hpp>
#include <shardkeep/formats.hpp>
#include <shardkeep/local.hpp>
#include <shardkeep/partitions.hpp>
#include <shardkeep/periodic_saver.hpp>
#include <shardkeep/random.hpp>
#include <shardkeep/reader.hpp>
#include <shardkeep/run.hpp>
#include <shardkeep/sampler.hpp>
#include <shardkeep/state.hpp>
#include <shardkeep/values.hpp>
