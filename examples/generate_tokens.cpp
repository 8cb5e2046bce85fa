// Continues a prompt of tokens greedily, and prints each new one as it comes.
//
//   generate_tokens model.onnx COUNT TOKEN...
#include <burnish/generator.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc < 4) {
    std::cerr << "usage: generate_tokens MODEL COUNT TOKEN...\n";
    return 1;
  }
  burnish::Prompt prompt;
  for (int i = 3; i < argc; ++i) prompt.tokens.push_back(std::stoll(argv[i]));

  const auto model = burnish::OnnxModel::read(argv[1]);
  burnish::Generator generator(burnish::build_decoder(model, {.context = 512}, {.tf32 = false}));
  generator.start({prompt}, {.max_tokens = std::stoll(argv[2])});
  size_t printed = 0;
  for (bool goes_on = true; goes_on;) {
    goes_on = generator.advance();
    const burnish::Tokens& tokens = generator.completions()[0].tokens;
    for (; printed < tokens.size(); ++printed) std::cout << tokens[printed] << std::endl;
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
