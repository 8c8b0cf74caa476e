#include "syntax.h"

#include "text.h"

namespace sim {
namespace {

constexpr size_t NOWHERE = std::string::npos;
constexpr unsigned NO_BOUND = 1024;

std::string without_comments(const std::string& ptx) {
    std::string text;
    for (const std::string& line : split(ptx, "\n")) {
        text.append(line, 0, line.find("//")).push_back('\n');
    }
    return text;
}

// The word `distance` after `directive`, or an empty one.
std::string word_after(const std::vector<std::string>& words, const char* directive,
                       size_t distance = 1) {
    for (size_t index = 0; index + distance < words.size(); ++index) {
        if (words[index] == directive) {
            return words[index + distance];
        }
    }
    return "";
}

void parse_header(const std::string& header, Entry& entry) {
    const std::vector<std::string> words = split(header, " (),");
    for (size_t index = 0; index + 2 < words.size(); ++index) {
        if (words[index] == ".param") {
            entry.parameters.push_back({words[index + 1], words[index + 2]});
        }
    }
    const std::string bound = word_after(words, ".maxntid");
    entry.max_threads = bound.empty() ? NO_BOUND : std::atoi(bound.c_str());
}

void parse_statement(const std::string& text, Entry& entry, std::vector<std::string>& labels) {
    const std::vector<std::string> words = split(text, " ,|{}[]");
    auto word = words.begin();
    for (; word != words.end() && word->back() == ':'; ++word) {
        labels.push_back(word->substr(0, word->size() - 1));
    }
    if (word == words.end() || *word == ".pragma") {
        return;
    }
    if (*word == ".reg") {
        for (auto name = word + 2; name < words.end(); ++name) {
            entry.registers.push_back({word[1], name->substr(0, name->find('<'))});
        }
        return;
    }
    Statement statement;
    statement.labels.swap(labels);
    statement.text = text.substr(text.find(*word));
    if (word->front() == '@' && word + 1 != words.end()) {
        statement.guard = (word++)->substr(1);
    }
    statement.opcode = *word;
    statement.operands.assign(word + 1, words.end());
    // A move to or from a vector is another operation, under the same name.
    const size_t brace = statement.text.find('{');
    if (statement.opcode == "mov.b32" && brace != NOWHERE) {
        statement.opcode += brace < statement.text.find(',') ? " to halves" : " from halves";
    }
    entry.statements.push_back(std::move(statement));
}

}  // namespace

ModuleText split_module(const std::string& ptx) {
    const std::string opening = ".visible .entry ";
    const std::string text = squeeze(without_comments(ptx));
    size_t start = text.find(opening);

    const std::vector<std::string> head = split(text.substr(0, start), " [];");
    const std::string target = word_after(head, ".target");
    if (word_after(head, ".version").empty() || target.rfind("sm_", 0) != 0) {
        throw Invalid{"the module does not start with its .version and .target"};
    }
    // As in `.extern .shared .align 16 .b8 NAME[];`.
    ModuleText module = {std::atoi(target.c_str() + 3), word_after(head, ".shared", 4), {}};
    while (start != NOWHERE) {
        const size_t name = start + opening.size();
        const size_t parameters = text.find('(', name);
        if (parameters == NOWHERE) {
            throw Invalid{"the module ends in the name of a kernel"};
        }
        start = text.find(opening, parameters);
        module.entries.push_back(
            {text.substr(name, parameters - name), text.substr(parameters, start - parameters)});
    }
    return module;
}

Entry parse_entry(const std::string& text) {
    const size_t body = text.find('{');
    if (body == NOWHERE || text[text.find_last_not_of(' ')] != '}') {
        throw Invalid{"its body is not between braces"};
    }
    Entry entry;
    parse_header(text.substr(0, body), entry);
    std::vector<std::string> labels;
    // A thread that reaches the end of the body returns.
    for (const std::string& statement : split(text.substr(body) + "; ret", ";")) {
        parse_statement(statement, entry, labels);
    }
    return entry;
}

}  // namespace sim
