#include "catalog/history.hpp"

#include "catalog/document.hpp"

namespace shardkeep {

std::string history_text(const History& history) {
  Json members{
      {"run_id", history.run_id},
      {"sequence", history.sequence},
      {"current", history.current},
      {"current_id", history.current_id},
      {"highest", history.highest},
      {"abandoned", history.abandoned.to_json()},
      {"damaged", history.damaged.to_json()},
      {"writers", history.writers},
  };
  if (history.stats) members["stats"] = history.stats->to_json();
  return seal(members_text(members));
}

History parse_history(std::string_view text) {
  return read_document(text, [](const Json& stored) {
    History history;
    history.run_id = id_in(stored.at("run_id"));
    history.sequence = integer_in(stored.at("sequence"), 0, max_version);
    history.highest = integer_in(stored.at("highest"), 0, max_version);
    history.current = integer_in(stored.at("current"), 0, history.highest);
    if (history.current > 0) history.current_id = id_in(stored.at("current_id"));
    history.abandoned = VersionSet::from_json(stored.at("abandoned"));
    history.damaged = VersionSet::from_json(stored.at("damaged"));
    for (const Json& writer : stored.value("writers", Json::array())) {
      history.writers[integer_in(writer.at(0), 0, max_version)] = id_in(writer.at(1));
    }
    history.stats = StatsSeal::in(stored);
    return history;
  });
}

}  // namespace shardkeep
