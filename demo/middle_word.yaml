task: middle_word
custom_dataset: !function task.benchmark
test_split: test
output_type: generate_until
doc_to_text: question
doc_to_target: answer
generation_kwargs: {until: [], do_sample: false, max_gen_toks: 10}
process_results: !function task.graded
metric_list:
  - {metric: acc, aggregation: mean, higher_is_better: true}
metadata: {version: 1}
