# PIPELINE DEFINITION
# Name: diptych
# Description: Retrain an image-text retrieval model, and gate it.
# Inputs:
#    data: str
#    name: str
#    promote: bool [Default: False]
#    settings: str [Default: '{}']
components:
  comp-classifier:
    executorLabel: exec-classifier
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        features:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        vocabulary:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        job_id:
          parameterType: STRING
        name:
          parameterType: STRING
        node_count:
          parameterType: NUMBER_INTEGER
        process_count:
          parameterType: NUMBER_INTEGER
        settings:
          parameterType: STRING
        use_cache:
          parameterType: BOOLEAN
    outputDefinitions:
      artifacts:
        output:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-close:
    executorLabel: exec-close
    inputDefinitions:
      parameters:
        job_id:
          parameterType: STRING
        last_step:
          parameterType: STRING
        name:
          parameterType: STRING
        promote:
          parameterType: BOOLEAN
        settings:
          parameterType: STRING
        status:
          isOptional: true
          parameterType: TASK_FINAL_STATUS
    outputDefinitions:
      artifacts:
        outcome:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-condition-2:
    dag:
      tasks:
        classifier:
          cachingOptions: {}
          componentRef:
            name: comp-classifier
          dependentTasks:
          - features
          - vocabulary
          inputs:
            artifacts:
              dataset:
                componentInputArtifact: pipelinechannel--validate-dataset
              features:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: features
              vocabulary:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: vocabulary
            parameters:
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              name:
                componentInputParameter: pipelinechannel--name
              node_count:
                runtimeValue:
                  constant: 1.0
              process_count:
                runtimeValue:
                  constant: 1.0
              settings:
                componentInputParameter: pipelinechannel--settings
              use_cache:
                runtimeValue:
                  constant: true
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: Train classifier
        condition-3:
          componentRef:
            name: comp-condition-3
          dependentTasks:
          - gate
          inputs:
            artifacts:
              pipelinechannel--gate-summary:
                taskOutputArtifact:
                  outputArtifactKey: summary
                  producerTask: gate
            parameters:
              pipelinechannel--gate-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: gate
              pipelinechannel--validate-Output:
                componentInputParameter: pipelinechannel--validate-Output
          taskInfo:
            name: If refused
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--gate-Output'] ==
              'refused'
        evaluate:
          cachingOptions: {}
          componentRef:
            name: comp-evaluate
          dependentTasks:
          - export
          - train
          inputs:
            artifacts:
              dataset:
                componentInputArtifact: pipelinechannel--validate-dataset
              export:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: export
              model:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: train
            parameters:
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              name:
                componentInputParameter: pipelinechannel--name
              settings:
                componentInputParameter: pipelinechannel--settings
              use_cache:
                runtimeValue:
                  constant: true
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: Evaluate
        export:
          cachingOptions: {}
          componentRef:
            name: comp-export
          dependentTasks:
          - train
          inputs:
            artifacts:
              dataset:
                componentInputArtifact: pipelinechannel--validate-dataset
              model:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: train
            parameters:
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              name:
                componentInputParameter: pipelinechannel--name
              settings:
                componentInputParameter: pipelinechannel--settings
              use_cache:
                runtimeValue:
                  constant: true
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: Build index
        features:
          cachingOptions: {}
          componentRef:
            name: comp-features
          dependentTasks:
          - vocabulary
          inputs:
            artifacts:
              dataset:
                componentInputArtifact: pipelinechannel--validate-dataset
              vocabulary:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: vocabulary
            parameters:
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              name:
                componentInputParameter: pipelinechannel--name
              settings:
                componentInputParameter: pipelinechannel--settings
              use_cache:
                runtimeValue:
                  constant: true
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: Extract features
        gate:
          cachingOptions: {}
          componentRef:
            name: comp-gate
          dependentTasks:
          - register
          inputs:
            artifacts:
              dataset:
                componentInputArtifact: pipelinechannel--validate-dataset
            parameters:
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              name:
                componentInputParameter: pipelinechannel--name
              promote:
                componentInputParameter: pipelinechannel--promote
              settings:
                componentInputParameter: pipelinechannel--settings
              version:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: register
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: Gate and promote
        register:
          cachingOptions: {}
          componentRef:
            name: comp-register
          dependentTasks:
          - classifier
          - evaluate
          - export
          - features
          - train
          - vocabulary
          inputs:
            artifacts:
              classifier:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: classifier
              dataset:
                componentInputArtifact: pipelinechannel--validate-dataset
              evaluation:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: evaluate
              export:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: export
              features:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: features
              model:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: train
              validation:
                componentInputArtifact: pipelinechannel--validate-validation
              vocabulary:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: vocabulary
            parameters:
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              name:
                componentInputParameter: pipelinechannel--name
              settings:
                componentInputParameter: pipelinechannel--settings
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: Register version
        train:
          cachingOptions: {}
          componentRef:
            name: comp-train
          dependentTasks:
          - classifier
          - features
          - vocabulary
          inputs:
            artifacts:
              classifier:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: classifier
              dataset:
                componentInputArtifact: pipelinechannel--validate-dataset
              features:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: features
              vocabulary:
                taskOutputArtifact:
                  outputArtifactKey: output
                  producerTask: vocabulary
            parameters:
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              name:
                componentInputParameter: pipelinechannel--name
              node_count:
                runtimeValue:
                  constant: 1.0
              process_count:
                runtimeValue:
                  constant: 1.0
              settings:
                componentInputParameter: pipelinechannel--settings
              use_cache:
                runtimeValue:
                  constant: true
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: Train retrieval model
        vocabulary:
          cachingOptions: {}
          componentRef:
            name: comp-vocabulary
          inputs:
            artifacts:
              dataset:
                componentInputArtifact: pipelinechannel--validate-dataset
            parameters:
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              name:
                componentInputParameter: pipelinechannel--name
              settings:
                componentInputParameter: pipelinechannel--settings
              use_cache:
                runtimeValue:
                  constant: true
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: Build vocabulary
    inputDefinitions:
      artifacts:
        pipelinechannel--validate-dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        pipelinechannel--validate-validation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--name:
          parameterType: STRING
        pipelinechannel--promote:
          parameterType: BOOLEAN
        pipelinechannel--settings:
          parameterType: STRING
        pipelinechannel--validate-Output:
          parameterType: STRING
  comp-condition-3:
    dag:
      tasks:
        report-refusal:
          cachingOptions: {}
          componentRef:
            name: comp-report-refusal
          inputs:
            artifacts:
              summary:
                componentInputArtifact: pipelinechannel--gate-summary
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: Promotion refused
    inputDefinitions:
      artifacts:
        pipelinechannel--gate-summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--gate-Output:
          parameterType: STRING
        pipelinechannel--validate-Output:
          parameterType: STRING
  comp-condition-4:
    dag:
      tasks:
        condition-5:
          componentRef:
            name: comp-condition-5
          dependentTasks:
          - reuse
          inputs:
            artifacts:
              pipelinechannel--reuse-summary:
                taskOutputArtifact:
                  outputArtifactKey: summary
                  producerTask: reuse
            parameters:
              pipelinechannel--reuse-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: reuse
              pipelinechannel--validate-Output:
                componentInputParameter: pipelinechannel--validate-Output
          taskInfo:
            name: If refused
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--reuse-Output'] ==
              'refused'
        reuse:
          cachingOptions: {}
          componentRef:
            name: comp-reuse
          inputs:
            artifacts:
              dataset:
                componentInputArtifact: pipelinechannel--validate-dataset
              validation:
                componentInputArtifact: pipelinechannel--validate-validation
            parameters:
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              name:
                componentInputParameter: pipelinechannel--name
              promote:
                componentInputParameter: pipelinechannel--promote
              settings:
                componentInputParameter: pipelinechannel--settings
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: Reuse earlier outputs, gate and promote
    inputDefinitions:
      artifacts:
        pipelinechannel--validate-dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        pipelinechannel--validate-validation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--name:
          parameterType: STRING
        pipelinechannel--promote:
          parameterType: BOOLEAN
        pipelinechannel--settings:
          parameterType: STRING
        pipelinechannel--validate-Output:
          parameterType: STRING
  comp-condition-5:
    dag:
      tasks:
        report-refusal-2:
          cachingOptions: {}
          componentRef:
            name: comp-report-refusal-2
          inputs:
            artifacts:
              summary:
                componentInputArtifact: pipelinechannel--reuse-summary
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: Promotion refused
    inputDefinitions:
      artifacts:
        pipelinechannel--reuse-summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--reuse-Output:
          parameterType: STRING
        pipelinechannel--validate-Output:
          parameterType: STRING
  comp-condition-6:
    dag:
      tasks:
        reject:
          cachingOptions: {}
          componentRef:
            name: comp-reject
          inputs:
            artifacts:
              summary:
                componentInputArtifact: pipelinechannel--validate-summary
          taskInfo:
            name: Invalid input
    inputDefinitions:
      artifacts:
        pipelinechannel--validate-summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        pipelinechannel--validate-Output:
          parameterType: STRING
  comp-evaluate:
    executorLabel: exec-evaluate
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        export:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        job_id:
          parameterType: STRING
        name:
          parameterType: STRING
        settings:
          parameterType: STRING
        use_cache:
          parameterType: BOOLEAN
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        output:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-exit-handler-1:
    dag:
      tasks:
        condition-2:
          componentRef:
            name: comp-condition-2
          dependentTasks:
          - validate
          inputs:
            artifacts:
              pipelinechannel--validate-dataset:
                taskOutputArtifact:
                  outputArtifactKey: dataset
                  producerTask: validate
              pipelinechannel--validate-validation:
                taskOutputArtifact:
                  outputArtifactKey: validation
                  producerTask: validate
            parameters:
              pipelinechannel--name:
                componentInputParameter: pipelinechannel--name
              pipelinechannel--promote:
                componentInputParameter: pipelinechannel--promote
              pipelinechannel--settings:
                componentInputParameter: pipelinechannel--settings
              pipelinechannel--validate-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: validate
          taskInfo:
            name: 'Changed: train'
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--validate-Output']
              == 'changed'
        condition-4:
          componentRef:
            name: comp-condition-4
          dependentTasks:
          - validate
          inputs:
            artifacts:
              pipelinechannel--validate-dataset:
                taskOutputArtifact:
                  outputArtifactKey: dataset
                  producerTask: validate
              pipelinechannel--validate-validation:
                taskOutputArtifact:
                  outputArtifactKey: validation
                  producerTask: validate
            parameters:
              pipelinechannel--name:
                componentInputParameter: pipelinechannel--name
              pipelinechannel--promote:
                componentInputParameter: pipelinechannel--promote
              pipelinechannel--settings:
                componentInputParameter: pipelinechannel--settings
              pipelinechannel--validate-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: validate
          taskInfo:
            name: 'Unchanged: reuse'
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--validate-Output']
              == 'unchanged'
        condition-6:
          componentRef:
            name: comp-condition-6
          dependentTasks:
          - validate
          inputs:
            artifacts:
              pipelinechannel--validate-summary:
                taskOutputArtifact:
                  outputArtifactKey: summary
                  producerTask: validate
            parameters:
              pipelinechannel--validate-Output:
                taskOutputParameter:
                  outputParameterKey: Output
                  producerTask: validate
          taskInfo:
            name: 'Invalid: stop'
          triggerPolicy:
            condition: inputs.parameter_values['pipelinechannel--validate-Output']
              == 'invalid'
        validate:
          cachingOptions: {}
          componentRef:
            name: comp-validate
          inputs:
            parameters:
              data:
                componentInputParameter: pipelinechannel--data
              job_id:
                runtimeValue:
                  constant: '{{$.pipeline_job_uuid}}'
              name:
                componentInputParameter: pipelinechannel--name
              on_cluster:
                runtimeValue:
                  constant: true
              settings:
                componentInputParameter: pipelinechannel--settings
          retryPolicy:
            backoffDuration: 30s
            backoffFactor: 1.0
            backoffMaxDuration: 31536000s
            maxRetryCount: 2
            policy: POLICY_ALWAYS
          taskInfo:
            name: Validate data
    inputDefinitions:
      parameters:
        pipelinechannel--data:
          parameterType: STRING
        pipelinechannel--name:
          parameterType: STRING
        pipelinechannel--promote:
          parameterType: BOOLEAN
        pipelinechannel--settings:
          parameterType: STRING
  comp-export:
    executorLabel: exec-export
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        job_id:
          parameterType: STRING
        name:
          parameterType: STRING
        settings:
          parameterType: STRING
        use_cache:
          parameterType: BOOLEAN
    outputDefinitions:
      artifacts:
        output:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
  comp-features:
    executorLabel: exec-features
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        vocabulary:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        job_id:
          parameterType: STRING
        name:
          parameterType: STRING
        settings:
          parameterType: STRING
        use_cache:
          parameterType: BOOLEAN
    outputDefinitions:
      artifacts:
        output:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
  comp-gate:
    executorLabel: exec-gate
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        job_id:
          parameterType: STRING
        name:
          parameterType: STRING
        promote:
          parameterType: BOOLEAN
        settings:
          parameterType: STRING
        version:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: STRING
  comp-register:
    executorLabel: exec-register
    inputDefinitions:
      artifacts:
        classifier:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        evaluation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        export:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        features:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        validation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        vocabulary:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        job_id:
          parameterType: STRING
        name:
          parameterType: STRING
        settings:
          parameterType: STRING
    outputDefinitions:
      parameters:
        Output:
          parameterType: NUMBER_INTEGER
  comp-reject:
    executorLabel: exec-reject
    inputDefinitions:
      artifacts:
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-report-refusal:
    executorLabel: exec-report-refusal
    inputDefinitions:
      artifacts:
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-report-refusal-2:
    executorLabel: exec-report-refusal-2
    inputDefinitions:
      artifacts:
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
  comp-reuse:
    executorLabel: exec-reuse
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        validation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        job_id:
          parameterType: STRING
        name:
          parameterType: STRING
        promote:
          parameterType: BOOLEAN
        settings:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: STRING
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      artifacts:
        classifier:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        features:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
        vocabulary:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        job_id:
          parameterType: STRING
        name:
          parameterType: STRING
        node_count:
          parameterType: NUMBER_INTEGER
        process_count:
          parameterType: NUMBER_INTEGER
        settings:
          parameterType: STRING
        use_cache:
          parameterType: BOOLEAN
    outputDefinitions:
      artifacts:
        output:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
  comp-validate:
    executorLabel: exec-validate
    inputDefinitions:
      parameters:
        data:
          parameterType: STRING
        job_id:
          parameterType: STRING
        name:
          parameterType: STRING
        on_cluster:
          parameterType: BOOLEAN
        settings:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
        report:
          artifactType:
            schemaTitle: system.HTML
            schemaVersion: 0.0.1
        summary:
          artifactType:
            schemaTitle: system.Markdown
            schemaVersion: 0.0.1
        validation:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: STRING
  comp-vocabulary:
    executorLabel: exec-vocabulary
    inputDefinitions:
      artifacts:
        dataset:
          artifactType:
            schemaTitle: system.Dataset
            schemaVersion: 0.0.1
      parameters:
        job_id:
          parameterType: STRING
        name:
          parameterType: STRING
        settings:
          parameterType: STRING
        use_cache:
          parameterType: BOOLEAN
    outputDefinitions:
      artifacts:
        output:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
deploymentSpec:
  executors:
    exec-classifier:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - classifier
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef classifier(\n    job_id: str,\n    name: str,\n    settings:\
          \ str,\n    use_cache: bool,\n    process_count: int,\n    node_count: int,\n\
          \    dataset: Input[Dataset],\n    vocabulary: Input[Artifact],\n    features:\
          \ Input[Artifact],\n    output: Output[Model],\n) -> None:\n    \"\"\"Train\
          \ the ResNet: on ingredients for procedures, on class labels for reports.\"\
          \"\"\n    from diptych.execution.executor import run_cached_step\n    from\
          \ diptych.execution.task import initialize_task\n\n    context = initialize_task(job_id,\
          \ name, settings)\n    run_cached_step(\n        context,\n        \"classifier\"\
          ,\n        dataset=dataset,\n        vocabulary=vocabulary,\n        features=features,\n\
          \        output=output,\n        use_cache=use_cache,\n        process_count=process_count,\n\
          \        node_count=node_count,\n    )\n\n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          accelerator:
            count: '1'
            resourceCount: '1'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          cpuRequest: 4.0
          memoryLimit: 17.179869184
          memoryRequest: 17.179869184
          resourceCpuRequest: '4'
          resourceMemoryLimit: 16Gi
          resourceMemoryRequest: 16Gi
    exec-close:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - close
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef close(\n    job_id: str,\n    name: str,\n    settings: str,\n\
          \    last_step: str,\n    promote: bool,\n    status: PipelineTaskFinalStatus,\n\
          \    outcome: Output[Markdown],\n) -> None:\n    \"\"\"Close the parent\
          \ MLflow run, delete staged records, and report the outcome.\"\"\"\n   \
          \ from diptych.execution.exit_handler import run_exit_handler\n    from\
          \ diptych.execution.task import initialize_task\n\n    # `status` is unused,\
          \ but KFP's local orchestrator identifies an exit handler by it.\n    context\
          \ = initialize_task(job_id, name, settings)\n    run_exit_handler(context,\
          \ \"promote\" if promote else last_step, outcome)\n\n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          cpuRequest: 0.25
          memoryLimit: 1.073741824
          memoryRequest: 1.073741824
          resourceCpuRequest: 250m
          resourceMemoryLimit: 1Gi
          resourceMemoryRequest: 1Gi
    exec-evaluate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - evaluate
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef evaluate(\n    job_id: str,\n    name: str,\n    settings: str,\n\
          \    use_cache: bool,\n    dataset: Input[Dataset],\n    model: Input[Model],\n\
          \    export: Input[Artifact],\n    output: Output[Artifact],\n    metrics:\
          \ Output[Metrics],\n    report: Output[HTML],\n    summary: Output[Markdown],\n\
          ) -> None:\n    \"\"\"Evaluate the model and the untrained baseline on the\
          \ test split.\"\"\"\n    from diptych.execution.executor import run_cached_step\n\
          \    from diptych.execution.task import initialize_task\n    from diptych.execution.ui_artifacts\
          \ import ReportArtifacts, write_evaluation_artifacts\n\n    context = initialize_task(job_id,\
          \ name, settings)\n    run_cached_step(\n        context, \"evaluate\",\
          \ dataset=dataset, model=model, export=export, output=output, use_cache=use_cache\n\
          \    )\n    write_evaluation_artifacts(ReportArtifacts(metrics, report,\
          \ summary), output)\n\n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-export:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - export
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef export(\n    job_id: str,\n    name: str,\n    settings: str,\n\
          \    use_cache: bool,\n    dataset: Input[Dataset],\n    model: Input[Model],\n\
          \    output: Output[Artifact],\n) -> None:\n    \"\"\"Embed every record\
          \ and build the index.\"\"\"\n    from diptych.execution.executor import\
          \ run_cached_step\n    from diptych.execution.task import initialize_task\n\
          \n    context = initialize_task(job_id, name, settings)\n    run_cached_step(context,\
          \ \"export\", dataset=dataset, model=model, output=output, use_cache=use_cache)\n\
          \n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-features:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - features
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef features(\n    job_id: str,\n    name: str,\n    settings: str,\n\
          \    use_cache: bool,\n    dataset: Input[Dataset],\n    vocabulary: Input[Artifact],\n\
          \    output: Output[Artifact],\n) -> None:\n    \"\"\"Run the frozen encoders\
          \ on the inputs that are not in the feature cache.\"\"\"\n    from diptych.execution.executor\
          \ import run_cached_step\n    from diptych.execution.task import initialize_task\n\
          \n    context = initialize_task(job_id, name, settings)\n    run_cached_step(context,\
          \ \"features\", dataset=dataset, vocabulary=vocabulary, output=output, use_cache=use_cache)\n\
          \n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          accelerator:
            count: '1'
            resourceCount: '1'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          cpuRequest: 4.0
          memoryLimit: 17.179869184
          memoryRequest: 17.179869184
          resourceCpuRequest: '4'
          resourceMemoryLimit: 16Gi
          resourceMemoryRequest: 16Gi
    exec-gate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - gate
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef gate(\n    job_id: str,\n    name: str,\n    settings: str,\n\
          \    version: int,\n    promote: bool,\n    dataset: Input[Dataset],\n \
          \   metrics: Output[Metrics],\n    report: Output[HTML],\n    summary: Output[Markdown],\n\
          ) -> str:\n    \"\"\"Compare the version with the champion, promote it if\
          \ requested, and return the promotion's outcome.\"\"\"\n    from diptych.execution.registry_steps\
          \ import run_gate_and_promote_steps\n    from diptych.execution.task import\
          \ initialize_task\n    from diptych.execution.ui_artifacts import ReportArtifacts\n\
          \n    context = initialize_task(job_id, name, settings)\n    artifacts =\
          \ ReportArtifacts(metrics, report, summary)\n    return run_gate_and_promote_steps(context,\
          \ int(version), dataset, promote, artifacts)\n\n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-register:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - register
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef register(\n    job_id: str,\n    name: str,\n    settings: str,\n\
          \    dataset: Input[Dataset],\n    validation: Input[Artifact],\n    vocabulary:\
          \ Input[Artifact],\n    features: Input[Artifact],\n    classifier: Input[Model],\n\
          \    model: Input[Model],\n    export: Input[Artifact],\n    evaluation:\
          \ Input[Artifact],\n) -> int:\n    \"\"\"Register the model, its index and\
          \ its evidence as one immutable version, and return its number.\"\"\"\n\
          \    from diptych.execution.registry_steps import run_register_step\n  \
          \  from diptych.execution.task import initialize_task\n\n    context = initialize_task(job_id,\
          \ name, settings)\n    return run_register_step(\n        context,\n   \
          \     dataset,\n        validation=validation,\n        vocabulary=vocabulary,\n\
          \        features=features,\n        classifier=classifier,\n        model=model,\n\
          \        export=export,\n        evaluation=evaluation,\n    )\n\n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-reject:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - reject
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef reject(summary: Input[Markdown]) -> None:\n    \"\"\"Fail the\
          \ run with the cause in `summary`. Unlike the task that found the invalid\
          \ input, this is not retried.\"\"\"\n    import sys\n    from pathlib import\
          \ Path\n\n    from diptych.errors import InputError\n\n    print(Path(summary.path).read_text(encoding=\"\
          utf-8\"), file=sys.stderr)\n    sys.exit(InputError.exit_code)\n\n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          cpuRequest: 0.25
          memoryLimit: 1.073741824
          memoryRequest: 1.073741824
          resourceCpuRequest: 250m
          resourceMemoryLimit: 1Gi
          resourceMemoryRequest: 1Gi
    exec-report-refusal:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - report_refusal
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef report_refusal(summary: Input[Markdown]) -> None:\n    \"\"\"\
          Print the reason for a refused promotion. This task marks the refusal in\
          \ Kubeflow's graph.\"\"\"\n    from pathlib import Path\n\n    print(Path(summary.path).read_text(encoding=\"\
          utf-8\"))\n\n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          cpuRequest: 0.25
          memoryLimit: 1.073741824
          memoryRequest: 1.073741824
          resourceCpuRequest: 250m
          resourceMemoryLimit: 1Gi
          resourceMemoryRequest: 1Gi
    exec-report-refusal-2:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - report_refusal
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef report_refusal(summary: Input[Markdown]) -> None:\n    \"\"\"\
          Print the reason for a refused promotion. This task marks the refusal in\
          \ Kubeflow's graph.\"\"\"\n    from pathlib import Path\n\n    print(Path(summary.path).read_text(encoding=\"\
          utf-8\"))\n\n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          cpuRequest: 0.25
          memoryLimit: 1.073741824
          memoryRequest: 1.073741824
          resourceCpuRequest: 250m
          resourceMemoryLimit: 1Gi
          resourceMemoryRequest: 1Gi
    exec-reuse:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - reuse
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef reuse(\n    job_id: str,\n    name: str,\n    settings: str,\n\
          \    promote: bool,\n    dataset: Input[Dataset],\n    validation: Input[Artifact],\n\
          \    metrics: Output[Metrics],\n    report: Output[HTML],\n    summary:\
          \ Output[Markdown],\n) -> str:\n    \"\"\"Restore every step's output on\
          \ a CPU, then register, gate and promote. Return the promotion's outcome.\"\
          \"\"\n    from diptych.execution.registry_steps import run_reuse_task\n\
          \    from diptych.execution.task import initialize_task\n    from diptych.execution.ui_artifacts\
          \ import ReportArtifacts\n\n    context = initialize_task(job_id, name,\
          \ settings)\n    return run_reuse_task(context, dataset, validation, promote,\
          \ ReportArtifacts(metrics, report, summary))\n\n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-train:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train(\n    job_id: str,\n    name: str,\n    settings: str,\n\
          \    use_cache: bool,\n    process_count: int,\n    node_count: int,\n \
          \   dataset: Input[Dataset],\n    vocabulary: Input[Artifact],\n    features:\
          \ Input[Artifact],\n    classifier: Input[Model],\n    output: Output[Model],\n\
          ) -> None:\n    \"\"\"Train the retrieval model.\"\"\"\n    from diptych.execution.executor\
          \ import run_cached_step\n    from diptych.execution.task import initialize_task\n\
          \n    context = initialize_task(job_id, name, settings)\n    run_cached_step(\n\
          \        context,\n        \"train\",\n        dataset=dataset,\n      \
          \  vocabulary=vocabulary,\n        features=features,\n        classifier=classifier,\n\
          \        output=output,\n        use_cache=use_cache,\n        process_count=process_count,\n\
          \        node_count=node_count,\n    )\n\n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          accelerator:
            count: '1'
            resourceCount: '1'
            resourceType: nvidia.com/gpu
            type: nvidia.com/gpu
          cpuRequest: 4.0
          memoryLimit: 17.179869184
          memoryRequest: 17.179869184
          resourceCpuRequest: '4'
          resourceMemoryLimit: 16Gi
          resourceMemoryRequest: 16Gi
    exec-validate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - validate
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef validate(\n    job_id: str,\n    name: str,\n    settings: str,\n\
          \    data: str,\n    on_cluster: bool,\n    dataset: Output[Dataset],\n\
          \    validation: Output[Artifact],\n    metrics: Output[Metrics],\n    report:\
          \ Output[HTML],\n    summary: Output[Markdown],\n) -> str:\n    \"\"\"Read,\
          \ hash, split and check every record, and return \"changed\", \"unchanged\"\
          \ or \"invalid\".\"\"\"\n    from diptych.execution.task import initialize_task\n\
          \    from diptych.execution.ui_artifacts import ReportArtifacts\n    from\
          \ diptych.execution.validation import run_validate_step\n\n    context =\
          \ initialize_task(job_id, name, settings)\n    artifacts = ReportArtifacts(metrics,\
          \ report, summary)\n    return run_validate_step(context, data, dataset,\
          \ validation, artifacts, on_cluster=on_cluster)\n\n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
    exec-vocabulary:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - vocabulary
        - --disable_artifact_previews
        command:
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef vocabulary(\n    job_id: str, name: str, settings: str, use_cache:\
          \ bool, dataset: Input[Dataset], output: Output[Artifact]\n) -> None:\n\
          \    \"\"\"Tokenize the training texts, train word vectors and build the\
          \ ingredient lexicon.\"\"\"\n    from diptych.execution.executor import\
          \ run_cached_step\n    from diptych.execution.task import initialize_task\n\
          \n    context = initialize_task(job_id, name, settings)\n    run_cached_step(context,\
          \ \"vocabulary\", dataset=dataset, output=output, use_cache=use_cache)\n\
          \n"
        env:
        - name: DIPTYCH_MLFLOW_TRACKING_URI
          value: http://mlflow:5000
        - name: DIPTYCH_IMAGE
          value: localhost/diptych:0.1.0
        image: localhost/diptych:0.1.0
        resources:
          cpuRequest: 2.0
          memoryLimit: 8.589934592
          memoryRequest: 8.589934592
          resourceCpuRequest: '2'
          resourceMemoryLimit: 8Gi
          resourceMemoryRequest: 8Gi
pipelineInfo:
  description: Retrain an image-text retrieval model, and gate it.
  name: diptych
root:
  dag:
    tasks:
      close:
        cachingOptions: {}
        componentRef:
          name: comp-close
        dependentTasks:
        - exit-handler-1
        inputs:
          parameters:
            job_id:
              runtimeValue:
                constant: '{{$.pipeline_job_uuid}}'
            last_step:
              runtimeValue:
                constant: gate
            name:
              componentInputParameter: name
            promote:
              componentInputParameter: promote
            settings:
              componentInputParameter: settings
            status:
              taskFinalStatus:
                producerTask: exit-handler-1
        retryPolicy:
          backoffDuration: 30s
          backoffFactor: 1.0
          backoffMaxDuration: 31536000s
          maxRetryCount: 2
          policy: POLICY_ALWAYS
        taskInfo:
          name: Record outcome
        triggerPolicy:
          strategy: ALL_UPSTREAM_TASKS_COMPLETED
      exit-handler-1:
        componentRef:
          name: comp-exit-handler-1
        inputs:
          parameters:
            pipelinechannel--data:
              componentInputParameter: data
            pipelinechannel--name:
              componentInputParameter: name
            pipelinechannel--promote:
              componentInputParameter: promote
            pipelinechannel--settings:
              componentInputParameter: settings
        taskInfo:
          name: Retraining
  inputDefinitions:
    parameters:
      data:
        parameterType: STRING
      name:
        parameterType: STRING
      promote:
        defaultValue: false
        isOptional: true
        parameterType: BOOLEAN
      settings:
        defaultValue: '{}'
        isOptional: true
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-classifier:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-close:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-evaluate:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-export:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-features:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-gate:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-register:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-reject:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-report-refusal:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-report-refusal-2:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-reuse:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-train:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-validate:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
        exec-vocabulary:
          activeDeadlineSeconds: '86400'
          emptyDirMounts:
          - medium: Memory
            mountPath: /dev/shm
            sizeLimit: 1Gi
            volumeName: shm
          secretAsEnv:
          - keyToEnv:
            - envVar: DIPTYCH_MLFLOW_TRACKING_USERNAME
              secretKey: MLFLOW_TRACKING_USERNAME
            - envVar: DIPTYCH_MLFLOW_TRACKING_PASSWORD
              secretKey: MLFLOW_TRACKING_PASSWORD
            - envVar: DIPTYCH_MLFLOW_TRACKING_TOKEN
              secretKey: MLFLOW_TRACKING_TOKEN
            - envVar: AWS_ACCESS_KEY_ID
              secretKey: AWS_ACCESS_KEY_ID
            - envVar: AWS_SECRET_ACCESS_KEY
              secretKey: AWS_SECRET_ACCESS_KEY
            - envVar: HF_TOKEN
              secretKey: HF_TOKEN
            - envVar: DIPTYCH_WEBHOOK
              secretKey: DIPTYCH_WEBHOOK
            optional: true
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          - keyToEnv:
            - envVar: DIPTYCH_GROUP_SECRET
              secretKey: DIPTYCH_GROUP_SECRET
            optional: false
            secretName: diptych
            secretNameParameter:
              runtimeValue:
                constant: diptych
          securityContext:
            runAsNonRoot: true
            runAsUser: '10001'
