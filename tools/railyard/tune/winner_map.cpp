#include "railyard/tune/winner_map.hpp"

#include <set>

#include "base/text.hpp"
#include "railyard/common/output.hpp"

namespace railyard::cli::tune {
namespace {

using tuner::kCandidates;
using Reason = tuner::Decision::Reason;

constexpr int kFirstPower = 3;
constexpr int kLastPower = 34;
constexpr int kCellWidth = 26;
constexpr int kCellHeight = 26;
constexpr int kLeft = 80;
constexpr int kTop = 64;
constexpr int kWidth = (kLastPower - kFirstPower + 1) * kCellWidth;

// A hue for each algorithm and a shade for each protocol. The last is for no evidence.
constexpr std::array<const char*, kCandidates.size() + 1> kColours{
    "#bcdcf2", "#6fb1de", "#2a78b5", "#fdd9a8", "#f7a94f", "#d9700f", "#3f9e6b", "#a57fc4", "#e6e6e6"};

// XML has no way to write control characters, bytes that are not UTF-8, U+FFFE or U+FFFF.
std::string escaped(std::string_view text) {
  std::string out;
  for (const char letter : plain(text)) {
    const bool is_markup = letter == '<' || letter == '>' || letter == '&';
    out += is_markup ? fmt::format("&#{};", +letter) : std::string(1, letter);
    if (out.ends_with("\ufffe") || out.ends_with("\uffff")) out.back() = "\ufffd"[2];
  }
  return out;
}

std::string label(int x, int y, const std::string& text, const char* attributes = "") {
  return fmt::format("<text x='{}' y='{}' {}>{}</text>\n", x, y, attributes, escaped(text));
}

std::string box(int x, int y, int side, std::size_t choice, const std::string& tip) {
  return fmt::format("<rect x='{}' y='{}' width='{}' height='{}' fill='{}'><title>{}</title></rect>\n", x, y, side,
                     side, kColours[choice], escaped(tip));
}

std::string name_of(std::size_t choice) {
  return choice < kCandidates.size() ? kCandidates[choice].text() : "left to NCCL";
}

const char* mark_of(Reason reason) {
  return reason == Reason::pinned ? "p" : reason == Reason::measured ? "m" : reason == Reason::modelled ? "e" : nullptr;
}

std::string legend(const std::set<std::size_t>& choices) {
  constexpr int kX = kLeft + kWidth + 20;
  std::string out;
  int y = kTop;
  for (const std::size_t choice : choices) {
    out += box(kX, y, 16, choice, name_of(choice)) + label(kX + 24, y + 13, name_of(choice));
    y += 24;
  }
  return out + label(kX, y + 20, "m  measured") + label(kX, y + 38, "p  pinned") +
         label(kX, y + 56, "e  the model's estimate") + label(kX, y + 74, "others are recorded");
}

std::string size_axis(int y) {
  std::string out;
  for (int power = 4; power <= kLastPower; power += 3) {
    out += label(kLeft + (power - kFirstPower) * kCellWidth + kCellWidth / 2, y + 18, size_text(1ULL << power),
                 "text-anchor='middle'");
  }
  return out + label(kLeft + kWidth / 2, y + 42, "Size", "text-anchor='middle'");
}

}  // namespace

tuner::Decision best_of_all(const tuner::Tuner& tuner, tuner::Job job, const tuner::Query& query) {
  tuner::Offer offer;
  for (std::size_t at = 0; at < kCandidates.size(); ++at)
    offer.allowed |= (suits(kCandidates[at], job) ? 1U : 0U) << at;
  offer.choice = tuner::Offer::kWorst;
  return tuner.decide(query, tuner.costs(query), offer);
}

std::string WinnerMap::svg() const {
  const std::size_t ranks_per_node = job.ranks / job.nodes;
  std::set<std::size_t, std::greater<>> rows{std::max<std::size_t>(job.nodes, 2)};
  for (std::size_t nodes = 2; nodes <= 1024; nodes *= 2) rows.insert(nodes);
  for (const tuner::Series& series : layers.own.measured) {
    if (series.collective == collective && series.job.ranks == series.job.nodes * ranks_per_node)
      rows.insert(series.job.nodes);
  }

  std::string body;
  std::set<std::size_t> choices;
  int y = kTop;
  for (const std::size_t nodes : rows) {
    const tuner::Job row{nodes, nodes * ranks_per_node};
    const tuner::Tuner tuner(layers, row, ordering);
    body += label(kLeft - 8, y + 17, fmt::format("{}", nodes), "text-anchor='end'");
    for (int power = kFirstPower; power <= kLastPower; ++power) {
      const tuner::Query query{collective, 1ULL << power, pipelined};
      const tuner::Decision decision = best_of_all(tuner, row, query);
      const std::size_t choice = *choices.insert(std::min(decision.choice, kCandidates.size())).first;
      const tuner::Costs costs = tuner.costs(query);
      const int x = kLeft + (power - kFirstPower) * kCellWidth;
      body += box(
          x, y, kCellWidth - 1, choice,
          fmt::format("{} nodes, {}: {}{}", nodes, size_text(query.bytes), name_of(choice),
                      tuner::has(costs.known, choice) ? fmt::format(", {} us", std::llround(costs.us[choice])) : ""));
      if (const char* mark = mark_of(decision.reason))
        body += label(x + kCellWidth / 2, y + 17, mark, "text-anchor='middle' pointer-events='none'");
    }
    y += kCellHeight;
  }

  const int width = kLeft + kWidth + 190;
  const int height = y + 80;
  return fmt::format(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{}' height='{}' viewBox='0 0 {} {}' font-family='sans-serif' "
      "font-size='13' xml:space='preserve'>\n<rect width='100%' height='100%' fill='white'/>\n{}{}{}{}{}{}</svg>\n",
      width, height, width, height,
      label(kLeft, 26,
            fmt::format("The fastest {} with {}{} on each node", name(collective), ranks_per_node,
                        ranks_per_node == 1 ? " rank" : " ranks"),
            "font-size='17' font-weight='bold'"),
      label(kLeft, 47, "Profile: " + source), body, size_axis(y), legend(choices),
      label(-(kTop + y) / 2, 24, "Nodes", "text-anchor='middle' transform='rotate(-90)'"));
}

}  // namespace railyard::cli::tune
